"""Finding where a text holds secrets. Every pattern here runs in time linear in its input.

Groups are made atomic with `(?>...)`: before 3.11.5, Python matches a possessive group such as `(?:...)++` wrongly.
"""

Span = tuple[int, int]
