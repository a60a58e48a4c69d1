"""PySpark RDDs, which run the Python functions, on all cores and bound to loopback."""

import operator
import os
import sys

from pyspark import SparkConf, SparkContext

from benchmarks import user_code
from benchmarks.peers import write_tsv

case, source, output = sys.argv[1:]
os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
config = SparkConf().setMaster("local[*]").set("spark.ui.enabled", "false")
config.set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
with SparkContext(conf=config) as spark:
    if case == "groups":
        groups = spark.textFile(source).map(user_code.parse_user_line).groupByKey()
        result = groups.mapValues(user_code.compute_median)
    else:
        if case == "calls":
            pairs = spark.range(int(source)).map(lambda number: (number % 10, number))
        elif case == "prices":
            rows = spark.textFile(source).filter(user_code.is_price_row)
            pairs = rows.map(lambda row: (user_code.format_price_change(row), 1))
        else:
            pairs = spark.textFile(source).flatMap(
                lambda line: [(word, 1) for word in line.split()]
            )
        result = pairs.reduceByKey(operator.add)
    write_tsv(output, sorted(result.collect()))
