"""Trains a classifier of product reviews: logistic regression on hashed pairs of words."""

import gc
import math
import random
import zlib

STEPS, BATCH, BUCKETS, RATE = 80, 256, 1 << 14, 0.2
WORDS = {
    0: ["broke", "late", "noisy", "flimsy", "returned", "good", "box", "the", "price", "and"],
    1: ["sturdy", "quick", "quiet", "love", "works", "good", "box", "the", "price", "and"],
}
Review = tuple[list[str], int]


def make_reviews(count: int) -> list[Review]:
    return [(random.choices(WORDS[i % 2], k=12), i % 2) for i in range(count)]


def features(words: list[str]) -> list[int]:
    return [zlib.crc32(f"{a} {b}".encode()) % BUCKETS for a, b in zip(words, words[1:])]


def train_step(weights: list[float], batch: list[Review]) -> float:
    loss = 0.0
    for words, label in batch:
        active = features(words)
        chance = 1 / (1 + math.exp(-sum(weights[i] for i in active)))
        loss -= math.log(chance if label else 1 - chance)
        for i in active:
            weights[i] += RATE * (label - chance)
    return loss / len(batch)


def main() -> None:
    random.seed(0)
    reviews = make_reviews(100_000)
    weights = [0.0] * BUCKETS
    for step in range(STEPS):
        loss = train_step(weights, random.sample(reviews, BATCH))
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.4f}")
        gc.collect()  # Meant to keep memory down.


if __name__ == "__main__":
    main()
