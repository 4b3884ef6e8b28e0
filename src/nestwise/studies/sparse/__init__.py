"""Clarke (2008): two-level against pooled models when groups are small."""
