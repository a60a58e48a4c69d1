"""Human-readable counts, sizes and durations."""


def pluralize_noun(noun: str) -> str:
    return {"retry": "retries", "batch": "batches"}.get(noun, f"{noun}s")


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else pluralize_noun(noun)}"


def format_si(number: float, separator: str = "") -> str:
    """Format with three significant digits and an SI prefix, as in 1.25M."""
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5:
            return f"{number:.3g}{separator}{prefix}"
        number /= 1000
    return f"{number:,.0f}{separator}P"


def format_bytes(byte_count: float) -> str:
    return f"{format_si(byte_count, ' ')}B"


def format_rate(per_second: float) -> str:
    if per_second >= 1:
        return f"{format_si(per_second)}/s"
    return f"{format_duration(1 / per_second)} each"


def format_duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 0.995 else 1 if seconds < 9.95 else 0}f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {seconds:02} s"
