"""generate.py MODEL: has a language model write on one thread. A step is a token."""

import importlib
import sys

import torch
from turns import turns

transformers = importlib.import_module("transformers")  # Only the benchmark installs it.
torch.set_num_threads(1)
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
prompt = tokenizer("A profiler should", return_tensors="pt")
for tokens in turns():
    model.generate(
        **prompt, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=tokenizer.eos_token_id
    )
