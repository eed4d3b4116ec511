// What each tab starts from, by the ids of the form's controls.

export const EXAMPLES = {
  regex: {
    language: "regex",
    prompt: "On what date did the first person walk on the Moon?",
    source: String.raw`(January|February|March|April|May|June|July|August|September|October|November|December) \d{1,2}, \d{4}`,
  },

  schema: {
    language: "json_schema",
    prompt:
      "Extract the order from this message: Hello, this is Mira Okafor. Please send three " +
      "stainless steel water bottles to our office in Lisbon. It is urgent!",
    source: `{
  "type": "object",
  "properties": {
    "customer": {"type": "string", "maxLength": 40},
    "product": {"type": "string", "maxLength": 40},
    "quantity": {"type": "integer", "minimum": 1},
    "city": {"type": "string", "maxLength": 40},
    "priority": {"enum": ["low", "normal", "high"]}
  },
  "required": ["customer", "product", "quantity", "city", "priority"]
}`,
  },

  grammar: {
    language: "grammar",
    prompt:
      "The table users has the columns name, city and age. " +
      "Write a SQL query for the name of each user whose age is over 30.",
    source: `root   ::= "SELECT " column (", " column){0,2} " FROM users WHERE " test ";"
test   ::= column " " ("=" | "<" | ">") " " value
column ::= "name" | "city" | "age"
value  ::= [0-9]{1,3} | "'" [A-Za-z ]{1,20} "'"`,
  },

  triggers: {
    language: "regex",
    prompt: "In one sentence, say when the first person walked on the Moon.",
    triggerKind: "pattern",
    trigger: "Moon.* (?:on|in) ",
    triggerStart: "after",
    source: String.raw`\d{4}-\d{2}-\d{2}\.`,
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
