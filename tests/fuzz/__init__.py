"""Seeded fuzzing of every parser that reads a stranger's bytes.

A parser must give a valid result or its own short refusal. It must raise nothing else, write
nothing outside its folder, and return nothing that JSON, PostgreSQL or the lake would refuse. In a
long run, a case that takes two seconds of CPU is a finding too.

The fuzzer is not guided by coverage, and its cases are small, so it does not measure what the
largest allowed input costs. It does not reach `git apply`, the tokenizer library or a provider's
answers.
"""
