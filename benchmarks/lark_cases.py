"""Lark grammars and texts for `benchmarks.masks`, in the shape of MaskBench's cases."""

from collections.abc import Iterator
from typing import Any

import grammask
from tests.lark_grammars import ARITHMETIC, PATCH, SQL, sent_by_agents
from tests.shared import SHARED

EXPRESSIONS = [
    "12 + 3 * 7",
    "(price - discount) * quantity * (1 + tax_rate / 100)",
    "-b / (2 * a) + (b * b - 4 * a * c) / (4 * a * a)",
    "6.674e-11 * mass_1 * mass_2 / (distance * distance)",
    "(fahrenheit - 32) * 5 / 9 + 273.15",
    "((1+2)*(3+4)-(5-6)/7)*0.125",
    "principal * rate / 12 / (1 - 1 / growth) + 1500 / 12 + insurance",
    "0.299 * red + 0.587 * green + 0.114 * blue",
]

QUERIES = [
    "SELECT name FROM users WHERE age > 30;",
    "SELECT DISTINCT city, country FROM customers ORDER BY city ASC LIMIT 20;",
    "SELECT department, AVG(salary) AS mean_salary, COUNT(*) AS staff\nFROM employees\n"
    "WHERE hired >= '2020-01-01' AND NOT status = 'on leave'\nGROUP BY department\n"
    "ORDER BY AVG(salary) DESC;",
    "SELECT customers.name, SUM(orders.total) AS spent FROM customers JOIN orders ON "
    "orders.customer_id = customers.id WHERE orders.total > 99.5 GROUP BY customers.name;",
    "SELECT title FROM books WHERE author_id IN (SELECT id FROM authors WHERE born < 1900 AND "
    "(country = 'France' OR country = 'New Zealand')) ORDER BY title LIMIT 5;",
    "SELECT *\n  FROM flights\n  JOIN airports ON flights.origin = airports.code\n"
    " WHERE airports.city <> 'São Paulo'\n   AND delay_minutes <= 15;",
    "SELECT MIN(price), MAX(price) FROM products WHERE category = 'garden tools' OR stock = 0;",
]

PATCHES = [
    '''*** Begin Patch
*** Add File: src/retry.py
+"""Calls a function again when it fails."""
+
+import time
+
+
+def retry(call, attempts=3, delay=0.5):
+    for attempt in range(1, attempts + 1):
+        try:
+            return call()
+        except ConnectionError:
+            if attempt == attempts:
+                raise
+            time.sleep(delay * 2**attempt)
*** Update File: src/client.py
@@ class Client:
     def get(self, path):
-        return self.session.get(self.base_url + path)
+        return retry(lambda: self.session.get(self.base_url + path))
*** Delete File: src/old_retry.py
*** End Patch
''',
    """*** Begin Patch
*** Update File: web/cart.js
*** Move to: web/checkout/cart.js
@@ export function total(items) {
-  let sum = 0;
-  for (const item of items) sum += item.price;
-  return sum;
+  return items.reduce((sum, { price, count }) => sum + price * count, 0);
 }
*** Update File: README.md
@@
 ## Checkout
-The total ignores quantities.
+The total is each item's price times its count, before tax and shipping.
*** End of File
*** End Patch
""",
]

SCRIPTS = [
    """// @exec: {"timeout": 30}
const { output } = await tools.shell({ command: "git diff --name-only" });
for (const file of output.split("\\n").filter(Boolean)) {
  console.log(`${file}: ${(await tools.read({ path: file })).length} bytes`);
}
""",
]


def lark_cases() -> Iterator[dict[str, Any]]:
    named = [("arithmetic", ARITHMETIC, EXPRESSIONS), ("SQL", SQL, QUERIES)]
    named.append(("patch", PATCH, PATCHES))
    for grammar in sent_by_agents(SHARED / "cases/agent-requests.json"):
        if "Begin Patch" in grammar:
            named.append(("Codex's apply_patch", grammar, PATCHES))
        elif "@exec" in grammar:
            named.append(("Codex's exec", grammar, SCRIPTS))
    for name, grammar, texts in named:
        tests = [{"valid": True, "data": text} for text in texts]
        yield {"name": name, "schema": grammask.Lark(grammar), "tests": tests}
