"""From bytes to tokens: the vocabulary's trie, cached masks, and the matcher."""
