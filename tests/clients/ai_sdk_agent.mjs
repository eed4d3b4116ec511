// A small coding agent on the AI SDK's default provider. Its argument is the task.
import { readFile, writeFile } from "node:fs/promises";
import { basename } from "node:path";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

// `basename` keeps a real model inside the project's folder.
const read = tool({
  description: "Read a file.",
  inputSchema: z.object({ path: z.string() }),
  execute: ({ path }) => readFile(basename(path), "utf8"),
});
const write = tool({
  description: "Replace the text of a file.",
  inputSchema: z.object({ path: z.string(), text: z.string() }),
  execute: ({ path, text }) => writeFile(basename(path), text).then(() => "Written."),
});

const result = streamText({
  model: openai("local"),
  prompt: process.argv[2],
  tools: { read, write },
  stopWhen: stepCountIs(5),
  maxRetries: 0,
  onError: ({ error }) => {
    throw error;
  },
});
console.log(await result.text);
