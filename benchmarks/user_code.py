"""The map and reduce functions of the workloads, shared by mincepie's jobs and the peers."""

from collections.abc import Iterable, Iterator
from typing import Any

Pairs = Iterator[tuple[Any, Any]]

_URL_PREFIX = "https://www.example.com/catalog/products/electronics/accessories/reviews/by-author"
_CITIES = (
    "Zürich",
    "Москва",
    "東京",
    "القاهرة",
    "서울",
    "São Paulo",
    "🗽",
)  # 1 to 4 bytes a character


def map_words(key: Any, path: str) -> Pairs:
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            for word in line.split():
                yield word, 1


def map_gzip_words(key: Any, path: str) -> Pairs:
    import gzip

    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            for word in line.split():
                yield word, 1


def is_price_row(line: str) -> bool:
    return not line.startswith("Date")


def format_price_change(line: str) -> str:
    fields = line.split(",")
    open_price, close_price = float(fields[1]), float(fields[4])
    return f"{(close_price - open_price) / open_price * 100:.2f}%"


def map_prices(key: Any, path: str) -> Pairs:
    with open(path, encoding="utf-8") as lines:
        next(lines)
        for line in lines:
            yield format_price_change(line), 1


def parse_user_line(line: str) -> tuple[str, int]:
    user, number = line.split("\t")
    return user, int(number)


def map_groups(key: Any, path: str) -> Pairs:
    with open(path, encoding="utf-8") as lines:
        yield from map(parse_user_line, lines)


def map_tuple_keys(key: Any, path: str) -> Pairs:
    return (((user[-3:], number % 100), 1) for user, number in map_groups(key, path))


def map_float_values(key: Any, path: str) -> Pairs:
    # Multiples of 0.25 add exactly, so the sums do not depend on the order of addition.
    return ((user[-4:], number / 4) for user, number in map_groups(key, path))


def map_tuple_values(key: Any, path: str) -> Pairs:
    return ((user, (number, number / 4)) for user, number in map_groups(key, path))


def map_distinct_keys(key: Any, path: str) -> Pairs:
    return ((f"{user}-{number}", 1) for user, number in map_groups(key, path))


def map_hot_key(key: Any, path: str) -> Pairs:
    return (("hot" if number % 10 else user, number) for user, number in map_groups(key, path))


def map_url_keys(key: Any, path: str) -> Pairs:
    for user, number in map_groups(key, path):
        yield f"{_URL_PREFIX}/{user}?page={number % 2}", 1


def map_non_ascii_keys(key: Any, path: str) -> Pairs:
    for user, number in map_groups(key, path):
        yield f"{_CITIES[number % len(_CITIES)]}·{user[-4:]}", number


def map_int_str_keys(key: Any, path: str) -> Pairs:
    return (((number % 24, user[-4:]), number) for user, number in map_groups(key, path))


def map_dict_values(key: Any, path: str) -> Pairs:
    for user, number in map_groups(key, path):
        yield user, {"price": number, "quantity": number % 5, "currency": "EUR"}


def map_calls(key: Any, number: int) -> Pairs:
    yield number % 10, number


def compute_median(values: Iterable[Any]) -> float:
    sorted_values = sorted(values)
    middle = len(sorted_values) // 2
    return float((sorted_values[middle] + sorted_values[~middle]) / 2)


def compute_revenue(orders: Iterable[dict[str, Any]]) -> Any:
    return sum(order["price"] * order["quantity"] for order in orders)
