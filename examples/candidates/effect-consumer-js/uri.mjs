// The URI rule of RFC 3986, with at least one character after the scheme. Nothing is normalised.

const PLAIN = "A-Za-z0-9\\-._~!$&'()*+,;="; // The RFC's "unreserved" and "sub-delims".
const PATH = `[${PLAIN}%:@/]*`;
const QUERY = `[${PLAIN}%:@/?]*`;
const HOST = `(?:\\[(?<literal>[${PLAIN}:]+)\\]|[${PLAIN}%]*)`;
const AUTHORITY = `(?:[${PLAIN}%:]*@)?${HOST}(?::[0-9]*)?`;
const HIERARCHY = `(?://${AUTHORITY}(?:/${PATH})?|(?!//)${PATH})`;
const URI = new RegExp(`^[A-Za-z][A-Za-z0-9+.-]*:(?!$)${HIERARCHY}(?:\\?${QUERY})?(?:#${QUERY})?$`);

const BROKEN_ESCAPE = /%(?![0-9a-f]{2})/i;
const IP_FUTURE = /^v[0-9a-f]+\..+$/i;
const OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const IPV4_TAIL = new RegExp(`:${OCTET}(?:\\.${OCTET}){3}$`);
const HEX_GROUP = /^[0-9a-f]{1,4}$/i;

export function isUri(value) {
  if (typeof value !== "string" || BROKEN_ESCAPE.test(value)) return false;
  const match = URI.exec(value);
  if (match === null) return false;
  const { literal } = match.groups;
  return literal === undefined || IP_FUTURE.test(literal) || isIpv6(literal);
}

function isIpv6(address) {
  // A dotted tail stands for two groups, and "::" for one or more.
  const halves = address.replace(IPV4_TAIL, ":0:0").split("::");
  const groups = halves.flatMap((half) => (half === "" ? [] : half.split(":")));
  if (!groups.every((group) => HEX_GROUP.test(group))) return false;
  return halves.length === 1 ? groups.length === 8 : halves.length === 2 && groups.length < 8;
}
