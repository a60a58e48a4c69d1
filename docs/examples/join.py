"""What each user has spent: python join.py users.csv orders.csv"""

import sys

import mincepie


def map_user(key, row):
    yield row["id"], ("name", row["name"])


def map_order(key, row):
    yield row["user"], ("amount", int(row["amount"]))


def join_orders(user, values):
    # Values come in the order of the sources, so the name is first if there is one.
    kind, name = values[0]
    if kind == "name":
        yield name, sum(amount for kind, amount in values if kind == "amount")


sources = [
    mincepie.Source(sys.argv[1], mapper=map_user),
    mincepie.Source(sys.argv[2], mapper=map_order),
]
mincepie.run(None, join_orders, sources, reader="CsvReader", writer="TsvWriter")
