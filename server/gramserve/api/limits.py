"""What clients may ask for. Each limit is above what real agents send."""

BODY_BYTES = 8 * 2**20
BODY_SECONDS = 60
OPEN_BODY_BYTES = 256 * 2**20  # of all open requests together; small ones pass even then
OPEN_GRAMMAR_BYTES = 512 * 2**20  # likewise, for their constraints once compiled
JSON_DEPTH = 200
JSON_VALUES = 150_000  # a megabyte of schema has about 50,000
NUMBER_CHARACTERS = 400  # enough to write any double in full

MESSAGES = 10_000
MESSAGE_PARTS = 10_000  # content parts and tool calls, in all messages together
TOOLS = 1024
CHOICES = 64  # n, times the number of prompts
STOP_STRINGS = 64
STOP_CHARACTERS = 1024
TRIGGERS = 256
TOP_LOGPROBS = 20

PREPARING = 256  # requests whose prompt or constraint is not ready for the engine yet
