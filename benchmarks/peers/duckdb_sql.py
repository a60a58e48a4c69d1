"""DuckDB: SQL with no Python per record, and the peer of the bundled WordCountMapper."""

import sys

import duckdb


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def build_query(case: str, source: str) -> str:
    if case == "calls":
        return f"SELECT range % 10, sum(range) FROM range({int(source)}) GROUP BY 1"
    files = quote_literal(f"{source}/*")
    if case == "groups":
        return f"SELECT column0, median(column1) FROM read_csv({files}, header = false) GROUP BY 1"
    if case == "prices":
        keys = f"SELECT printf('%.2f%%', (Close - Open) / Open * 100) AS key FROM read_csv({files})"
    elif case == "small-files-tuned":  # read_csv has a much higher cost per file than read_text
        keys = f"""SELECT unnest(string_split(replace(content, '\n', ' '), ' ')) AS key
            FROM read_text({files})"""
        keys = f"SELECT key FROM ({keys}) WHERE key <> ''"
    else:
        keys = f"""SELECT unnest(string_split(line, ' ')) AS key FROM read_csv({files},
            columns = {{'line': 'TEXT'}}, header = false, delim = '\t', auto_detect = false)"""
    return f"SELECT key, count(*) FROM ({keys}) GROUP BY key"


def main() -> None:
    case, source, output = sys.argv[1:]
    query = f"{build_query(case, source)} ORDER BY 1"
    duckdb.execute(f"COPY ({query}) TO {quote_literal(output)} (DELIMITER '\t', HEADER false)")


if __name__ == "__main__":
    main()
