// What each tab starts from, by the ids of the form's controls.

export const EXAMPLES = {
  regex: {
    language: "regex",
    prompt: "In what year did Neil Armstrong walk on the Moon?",
    source: String.raw`It was in (19|20)\d\d\.`,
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
