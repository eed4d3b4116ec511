"""Grammars in Lark, for tests and benchmarks."""

import json
import re
from pathlib import Path

ARITHMETIC = """
?start: sum
?sum: product
    | sum "+" product   -> add
    | sum "-" product   -> subtract
?product: atom
    | product ("*" | "/") atom
?atom: NUMBER | "-" atom | NAME | "(" sum ")"

%import common.CNAME -> NAME
%import common (NUMBER, WS_INLINE)
%ignore WS_INLINE
"""

SQL = r"""
start: select ";"
select: "SELECT" ["DISTINCT"] columns "FROM" tables [where] [group] [order] ["LIMIT" INT]
columns: "*" | column ("," column)*
column: value ["AS" NAME]
tables: NAME | tables "JOIN" NAME "ON" condition
where: "WHERE" condition
group: "GROUP" "BY" field ("," field)*
order: "ORDER" "BY" value ["ASC" | "DESC"]

condition: condition "OR" conjunction | conjunction
conjunction: conjunction "AND" test | test
test: value COMPARISON value
    | value "IN" "(" select ")"
    | "NOT" test
    | "(" condition ")"
value: field | NUMBER | STRING | FUNCTION "(" ("*" | value) ")"
field: [NAME "."] NAME

FUNCTION: "COUNT" | "SUM" | "AVG" | "MIN" | "MAX"
COMPARISON: "=" | "<" | ">" | "<=" | ">=" | "<>"
NAME: /[a-z_][a-z0-9_]*/i
STRING: /'[^'\n]*'/
%import common (INT, NUMBER, WS)
%ignore WS
"""

# The format of Codex's apply_patch tool.
PATCH = r"""
start: "*** Begin Patch" LF (add | delete | update)+ "*** End Patch" LF?
add: "*** Add File: " TEXT LF ("+" TEXT? LF)+
delete: "*** Delete File: " TEXT LF
update: "*** Update File: " TEXT LF ["*** Move to: " TEXT LF] [change]
change: (context | line)+ ["*** End of File" LF]
context: ("@@" | "@@ " TEXT) LF
line: ("+" | "-" | " ") TEXT? LF
TEXT: /.+/
%import common.LF
"""


def sent_by_agents(requests: Path) -> list[str]:
    """The Lark grammars of the custom tools in a file of recorded requests."""
    found = re.findall(r'"definition": ("(?:[^"\\]|\\.)*")', requests.read_text())
    return [each for each in dict.fromkeys(map(json.loads, found)) if "start:" in each]
