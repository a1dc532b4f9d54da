"""Attention, its cache of keys and values (the KV cache), and rotary position embedding (RoPE)."""
