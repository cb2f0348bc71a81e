"""RFC 3986's `URI`, with at least one character after the scheme."""

import re

_PLAIN = r"A-Za-z0-9._~!$&'()*+,;=\-"
_URI = (
    r"[A-Za-z][A-Za-z0-9+.-]*:(?=.)"
    rf"(?://(?:[%:{_PLAIN}]*@)?(?:\[(?P<literal>[^]]*)\]|[%{_PLAIN}]*)(?::[0-9]*)?(?=[/?#]|\Z)|(?!//))"
    rf"[%:@/?{_PLAIN}]*(?:#[%:@/?{_PLAIN}]*)?"
)


def is_uri(text) -> bool:
    if not isinstance(text, str) or re.search("%(?![0-9A-Fa-f]{2})", text):
        return False
    found = re.fullmatch(_URI, text)
    return bool(found) and (found["literal"] is None or _is_ip_literal(found["literal"]))


def _is_ip_literal(host):
    if re.fullmatch(rf"[vV][0-9A-Fa-f]+\.[:{_PLAIN}]+", host):
        return True
    import ipaddress

    try:
        return ipaddress.IPv6Address(host).scope_id is None
    except ValueError:
        return False
