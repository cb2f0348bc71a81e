"""A simulated GitHub, for issue comments.

It follows GitHub in these ways:

- Lists are in ascending order of id, 30 to a page and at most 100, with `page`, `per_page`, `since` and a
  `Link` header.
- Answers have an `ETag`, and a 304 costs a signed-in client nothing.
- It answers 400 to bad JSON or an unknown API version; 403 without a `User-Agent`, on a locked issue or for
  another user's comment; 410 on a deleted issue; and 422 to a blank body or one over 65,536 characters.
- Past the hourly limit or a limit on writes it answers 403, the latter with `Retry-After`.

So that replays match, its clock starts at 2025-01-01 and each request adds `tick_seconds`. A client that
waits out a `Retry-After` moves the clock on by that much. Comments are numbered from 1001.

Error messages are close to GitHub's but not the same. There are no limits on concurrency or points, no
GraphQL and no rendered media types. MCP is stateless streamable HTTP, and tools' results are JSON text.
"""
