"""Removal of URL credentials and query strings from messages."""

import re

# A password may hold a slash, as S3's secret keys do, so after a colon that is not a port's,
# everything up to the last @ is removed. Signed URLs have tokens in the query or the fragment.
_LOGIN_PATTERN = r"(?<=://)(?:[^\s/:]*:(?!\d{1,5}/)\S*|[^\s/]*)@"
_QUERY_PATTERN = r"(://[^\s?#]*)([?#])(\S*?)(?=['\"),:]*(?:\s|$))"


def redact_urls(text: str, placeholder: str = "") -> str:
    """Replace the credentials and query string of each URL in `text` with `placeholder`."""
    if "://" not in text:
        return text
    text = re.sub(_LOGIN_PATTERN, placeholder and f"{placeholder}@", text)
    return re.sub(_QUERY_PATTERN, rf"\1\2{placeholder}" if placeholder else r"\1", text)


def redact_url_secrets(url: str, text: str) -> str:
    """Mask each secret token of `url` in `text`: a library may quote a login as a bucket name."""
    secrets = re.findall(_LOGIN_PATTERN, url)
    secrets += [query for *_, query in re.findall(_QUERY_PATTERN, url)]
    for token in re.findall(r"[^:/@&=]{3,}", "/".join(secrets)):
        text = re.sub(rf"(?<!\w){re.escape(token)}(?!\w)", "***", text)
    return text
