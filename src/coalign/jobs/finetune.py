"""Fine-tune a backbone on folders of images, predict the target, and report."""

from coalign.jobs.adapt import Outcome, Request, check_classes, samples, write_results
from coalign.jobs.monitor import Monitor
from coalign.jobs.pictures import add_features, read_folder
from coalign.storage import ResultFolder
from coalign.vision.features import Extractor, check_images
from coalign.vision.finetuning import Finetuning, Plan, make_accelerator


def run(request: Request, plan: Plan, out: ResultFolder, monitor: Monitor) -> None:
    source = read_folder(request.source, None)
    check_classes(source, "its subfolders")
    source, target = source.labelled(), read_folder(request.target, source.labels)
    accelerator = make_accelerator(request.device)
    with accelerator.local_main_process_first():
        extractor = Extractor(request.backbone, str(accelerator.device))
    check_images([*source.images, *target.images])
    training = Finetuning(
        accelerator, extractor.checkpoint, (source.images, target.images), source.labels, plan, out.path
    )
    if not accelerator.is_main_process:
        training.run(lambda share: None)
        accelerator.end_training()
        return
    verb = "Resuming from" if training.checkpoint.exists() else "Checkpoints go to"
    monitor.say(f"Fine-tuning on {accelerator.num_processes} process(es). {verb} {training.checkpoint.name}")
    with monitor.stage("Fine-tuning") as progress:
        model = training.run(progress)
    accelerator.end_training()

    source_rows, target_rows = samples((source, target), request.seed)
    with monitor.stage("Predicting") as progress:
        probabilities, features = model.outputs(target.images, progress)
        aligned = model.outputs([source.images[row] for row in source_rows], progress)[1], features[target_rows]
    add_features((source, target), extractor, monitor)  # the report compares with the untuned backbone

    method = f"fine-tuned JAN{', adversarial' * plan.adversarial}"
    outcome = Outcome(method, model.classes, probabilities, aligned, model.history, model.save)
    write_results(source, target, outcome, request.seed, out, monitor, {"processes": accelerator.num_processes})
    training.checkpoint.unlink()
