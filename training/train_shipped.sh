#!/bin/sh
# Train the shipped models again, each on one thread: train_shipped.sh DATA OUT
# Run it from the repository's root. If it is stopped, the same command continues.
set -eu
data=$1 out=$2
export OMP_NUM_THREADS=1

train() {
    command=$1 file=$out/$2.safetensors
    shift 2
    [ -e "$file" ] || csaol "$command" "$@" --out "$file" --resume --device cpu
}

# A run from an earlier one's weights, or from "scratch": continued NAME START DATA...
continued() {
    run=$1 init=$2
    shift 2
    [ "$init" = scratch ] || init=$out/$init.safetensors
    train train-denoiser "$run" "$@" --init "$init" --config "training/configs/$run.yaml"
}

train train operator-v1 "$data/Train400"
train train-denoiser grey-v1 "$data/Train400" --config training/configs/grey-v1.yaml
# Eighteen colour pictures have too few kinds of texture, so grey ones join them.
train train-denoiser rgb-v1 "$data/McMaster" "$data"/Train400/*[0-2].png --config training/configs/rgb-v1.yaml
python training/training_volumes.py --data "$data" --out "$out/volumes"
train train-denoiser volume-v1 "$out/volumes" --config training/configs/volume-v1.yaml

# These start from the shipped v1 networks.
train train-denoiser grey-v2 "$data/Train400" --config training/configs/grey-v2.yaml
train train-denoiser rgb-v2 "$data/McMaster" "$data"/Train400/*[0-4].png --config training/configs/rgb-v2.yaml
train train-denoiser volume-v2 "$out/volumes" --config training/configs/volume-v2.yaml

# The large network learns white noise from nothing, then the other kinds, then white again.
start=$out/grey-large-start.safetensors
python -c "import sys, csaol_torch as cs; cs.save(cs.FeatureDenoiser(), sys.argv[1])" "$start"
continued grey-large-white grey-large-start "$data/Train400"
continued grey-large-sensors grey-large-white "$data/Train400"
continued grey-large-v2 grey-large-sensors "$data/Train400"

# The v3 networks learn white noise first, and then the sensors' kinds: two_runs NAME START DATA...
two_runs() {
    name=$1 start=$2
    shift 2
    continued "$name-white" "$start" "$@"
    continued "$name-v3" "$name-white" "$@"
}

two_runs grey-fast scratch "$data/Train400"
two_runs rgb-fast scratch "$data/BSDS400" "$data/McMaster"
train train-denoiser rgb-v3 "$data/BSDS400" "$data/McMaster" --config training/configs/rgb-v3.yaml

python -c "import sys, csaol_torch as cs
net = cs.FeatureDenoiser(stages=18, filters=48, channels=3, dilations=(1, 2, 1, 3, 1, 2, 1, 4))
cs.save(net, sys.argv[1])" "$out/rgb-large-start.safetensors"
two_runs rgb-large rgb-large-start "$data/BSDS400" "$data/McMaster"

python training/training_volumes.py --data "$data" --out "$out/specimens" --specimens
# These two are not shipped: on other kinds of specimen they are no better than volume-v2.
train train-denoiser volume-white "$out/specimens" --config training/configs/volume-white.yaml
continued volume-sensors volume-white "$out/specimens"
python training/restaged.py "$out/volume-sensors.safetensors" \
    "$out/volume-fast-start.safetensors" 0:8 12:17 25:34
two_runs volume-fast volume-fast-start "$out/specimens"

# The latest networks start from shipped ones, with stages repeated, pooled or left out.
python -c "import pathlib, sys, PIL.Image
(grey := pathlib.Path(sys.argv[2])).mkdir(exist_ok=True)
for path in pathlib.Path(sys.argv[1]).glob('*.jpg'):
    PIL.Image.open(path).convert('L').save(grey / f'{path.stem}.png')" "$data/BSDS400" "$out/grey"
python training/restaged.py grey-large-v2 "$out/grey-deep-start.safetensors" \
    0:8 4/2 4:12 8/2 8:16 12/4 12:16 14/2 16:20
continued grey-deep-white grey-deep-start "$out/grey"
continued grey-deep-sensors grey-deep-white "$out/grey"
continued grey-large-v3 grey-deep-sensors "$out/grey"

python training/restaged.py rgb-fast-v3 "$out/rgb-short-start.safetensors" 0:4 5:9
continued rgb-fast-v4 rgb-short-start "$data/BSDS400" "$data/McMaster"

python training/train_noise_estimator.py --data "$data" --out "$out"
