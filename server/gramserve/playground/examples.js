// What each tab starts from, by the ids of the form's controls.

export const EXAMPLES = {
  regex: {
    language: "regex",
    prompt: "In what year did Neil Armstrong walk on the Moon? Answer with the year only.",
    source: String.raw`(19|20)\d\d`,
  },

  // The message asks for more than the schema allows, to show a value that is overruled.
  schema: {
    language: "json_schema",
    prompt:
      "Extract the order from this message: Hello, this is Mira Okafor. Please send 250 " +
      "water bottles to our office in Lisbon, with high priority.",
    source: `{
  "type": "object",
  "properties": {
    "customer": {"type": "string", "maxLength": 40},
    "item": {"type": "string", "maxLength": 40},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 100},
    "city": {"type": "string", "maxLength": 40},
    "priority": {"enum": ["low", "normal", "high"]}
  },
  "required": ["customer", "item", "quantity", "city", "priority"]
}`,
  },

  grammar: {
    language: "grammar",
    prompt:
      "The table users has the columns name, city and age. " +
      "Write a SQL query for the name of each user whose age is over 30. " +
      "Reply with the query only, on one line.",
    source: `root   ::= "SELECT " column (", " column){0,2} " FROM users WHERE " test ";"
test   ::= column " " ("=" | "<" | ">") " " value
column ::= "name" | "city" | "age"
value  ::= [0-9]{1,3} | "'" [A-Za-z ]{1,20} "'"`,
  },

  lark: {
    language: "lark",
    prompt: "Write twelve plus three times seven as an expression. Reply with the expression only.",
    source: `start: sum
sum: product | sum ("+" | "-") product
product: atom | product ("*" | "/") atom
atom: NUMBER | "(" sum ")"

NUMBER: /[0-9]{1,4}/
%ignore " "`,
  },

  triggers: {
    language: "regex",
    prompt: "What is the capital of France?",
    triggerKind: "word",
    trigger: " is",
    triggerStart: "after",
    source: String.raw` [A-Z][a-z]+ \(population: \d{1,2}\.\d million\)\.`,
  },

  tools: {
    language: "tools",
    prompt: "What is the weather in Paris, in celsius?",
    toolChoice: "required",
    source: `[{
  "type": "function",
  "function": {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "strict": true,
    "parameters": {
      "type": "object",
      "properties": {
        "city": {"type": "string", "maxLength": 40},
        "unit": {"enum": ["celsius", "fahrenheit"]}
      },
      "required": ["city", "unit"]
    }
  }
}]`,
  },
};
