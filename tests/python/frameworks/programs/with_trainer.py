import sys

from common import Net, backend, samples
from transformers import HfArgumentParser, Trainer, TrainingArguments


class Model(Net):
    def forward(self, x, labels):
        return {"loss": super().forward(x, labels)}


words = "--output_dir out --report_to none --num_train_epochs 2 --learning_rate 0.01"
words += " --per_device_train_batch_size 4 --per_device_eval_batch_size 4 --disable_tqdm true"
words += "" if "--any-device" in sys.argv else " --use_cpu"
words += f" --ddp_backend {backend()}" if backend() else ""
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(words.split())
data = [{"x": x, "labels": y} for x, y in samples()]
model = Model()
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
trainer.train()
model.report(loss=trainer.evaluate()["eval_loss"])
