# Fine-tunes a tiny BERT classifier with Hugging Face's Trainer.
import os
import shutil
import tempfile

import torch
import transformers

transformers.set_seed(7)

folder = tempfile.mkdtemp()
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "very", "good", "bad", "film", "plot", "##s"]
with open(os.path.join(folder, "vocab.txt"), "w") as file:
    file.write("\n".join(words))
tokenizer = transformers.BertTokenizer.from_pretrained(folder)
texts = ["a good film", "bad", "very very good plots", "a very bad film", "good", "bad films", "a good yarn"]
labels = [1, 0, 1, 0, 1, 0, 1]


class Reviews(torch.utils.data.Dataset):
    def __init__(self, texts, labels):
        self.texts = texts
        self.labels = labels

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, i):
        item = tokenizer(self.texts[i], truncation=True, max_length=6)
        item["labels"] = self.labels[i]
        return item


class Recorder(transformers.TrainerCallback):
    def __init__(self, last_step):
        self.last_step = last_step
        self.losses = []

    def on_log(self, args, state, control, logs=None, **kwargs):
        if "loss" in logs:
            self.losses.append(logs["loss"])

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step >= self.last_step:
            control.should_training_stop = True


def compute_metrics(prediction):
    margin = prediction.predictions[:, 1] - prediction.predictions[:, 0]
    return {"accuracy": ((margin > 0) == prediction.label_ids).mean(), "margin": margin.mean()}


config = transformers.BertConfig(
    vocab_size=len(tokenizer),
    hidden_size=8,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=16,
    initializer_range=0.3,
    num_labels=2,
)
model = transformers.BertForSequenceClassification(config)
arguments = transformers.TrainingArguments(
    output_dir=folder,
    num_train_epochs=3,
    per_device_train_batch_size=3,
    learning_rate=0.02,
    warmup_steps=2,
    weight_decay=0.1,
    logging_steps=1,
    eval_strategy="epoch",
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
)
recorder = Recorder(7)
trainer = transformers.Trainer(
    model=model,
    args=arguments,
    train_dataset=Reviews(texts, labels),
    eval_dataset=Reviews(texts[:4], labels[:4]),
    data_collator=transformers.DataCollatorWithPadding(tokenizer),
    compute_metrics=compute_metrics,
    callbacks=[recorder],
)
trainer.remove_callback(transformers.PrinterCallback)
outcome = trainer.train()
metrics = trainer.evaluate()
inputs = tokenizer(["good plot", "a bad bad film"], padding=True, return_tensors="pt")
shutil.rmtree(folder)
result = {
    "losses": recorder.losses,
    "steps": outcome.global_step,
    "metrics": [metrics["eval_loss"], metrics["eval_accuracy"], metrics["eval_margin"]],
    "tokens": inputs["input_ids"],
    "logits": model(**inputs).logits,
}
