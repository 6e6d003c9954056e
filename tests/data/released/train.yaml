output_dir: out
use_peft: true
torch_dtype: float16
fp16: true
gradient_checkpointing: true
gradient_accumulation_steps: 4
