import os

import torch
from common import report
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.distributed import DistributedConfig

torch.manual_seed(0)
sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2)
whole = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, initializer_range=0.5))
prompt = torch.tensor([[1, 5, 9, 13]])
options = dict(min_new_tokens=12, max_new_tokens=12, do_sample=False)
alone = whole.generate(prompt, **options)
whole.save_pretrained(folder := f"model_{os.environ['RANK']}", is_main_process=True)
if torch.distributed.is_initialized():  # Then only rank 0 has saved it.
    torch.distributed.barrier()
    folder = "model_0"

model = LlamaForCausalLM.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=2))
weight = model.model.layers[0].mlp.up_proj.weight
report(
    tokens=model.generate(prompt, **options).tolist(),
    tokens_alone=alone.tolist(),
    shard=weight.to_local().tolist(),
)
