# The arguments of blend(). `hf-reshard inspect mix.yaml` shows what they give.
sources:
  web:
    data_files: data/web/*.jsonl.zst
    rename: {content: text}
  code:
    data_files: data/code/*.parquet
    filters: [[license, in, [mit, apache-2.0]]]
  math: data/math/*.jsonl
pack: {seq_len: 64, tokenizer: openai-community/gpt2}
weights: {web: 7, code: 2, math: 1}
# The weights hold up to row 60, and then anneal in a straight line.
schedule:
  60: {web: 7, code: 2, math: 1}
  180: {web: 2, code: 4, math: 4}
ramp: true
splits: 98,2
seed: 0
