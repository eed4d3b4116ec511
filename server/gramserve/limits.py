"""Every limit on what callers may ask for, in one place. Each is above what real agents send."""

# One request.
BODY_BYTES = 32 * 2**20
TEXT_BYTES = 8 * 2**20  # of a body, besides its images
JSON_DEPTH = 200
JSON_VALUES = 150_000  # a megabyte of schema has about 50,000
NUMBER_CHARACTERS = 400  # enough to write any double in full
MESSAGES = 10_000
MESSAGE_PARTS = 10_000  # content parts and tool calls, in all messages together
TOOLS = 1024
UNSATISFIABLE_TOOLS = 16  # distinct schemas that are left out with a warning; the next is an error
NAMESPACE_CHARACTERS = 128
CHOICES = 64  # n, times the number of prompts
STOP_STRINGS = 64
STOP_CHARACTERS = 1024
TRIGGERS = 256
TOP_LOGPROBS = 20
STOP_TOKENS = 256
UNKNOWN_FIELDS = 64
INPUTS = 2048  # texts to embed, or documents to rank
INPUT_TOKENS = 2**20  # in all of them, with a query counted once for each document

# One request's images.
IMAGES = 100
IMAGE_BYTES = 20 * 2**20
IMAGE_PIXELS = 2**26  # a 64-megapixel photo has fewer
IMAGE_ASPECT = 200  # one side, over the other; a projector would scale the short one to nothing
REQUEST_PIXELS = 2**29

# All open requests together. Past a limit on bytes, only large ones are refused.
PREPARING = 256  # requests whose prompt or constraint is not ready for the engine yet
OPEN_BODY_BYTES = 256 * 2**20
LARGE_BODY_BYTES = 256 * 2**10
OPEN_GRAMMAR_BYTES = 512 * 2**20
LARGE_GRAMMAR_BYTES = 2**20

# Compiled constraints that are kept for later requests.
CACHED_GRAMMARS = 32
CACHED_FAULTS = 64  # verdicts on constraints that were compiled only to be checked
CACHED_GRAMMAR_BYTES = 96 * 2**20

# What the projector made of recent images.
CACHED_IMAGE_BYTES = 256 * 2**20

# Stored responses. Past a limit on bytes, the oldest go.
STORE_MEMORY_BYTES = 256 * 2**20
STORE_FILE_BYTES = 2**30
STORE_SECONDS = 10  # for the store to answer
PAGE_ITEMS = 100

# Slow clients.
BODY_SECONDS = 60
STALLED_SECONDS = 60  # for a stream's client to take any bytes
KEEP_ALIVE_SECONDS = 75  # above what clients and proxies keep, so that they close first
