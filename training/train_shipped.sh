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

# These networks start from shipped ones, with stages repeated, pooled or left out.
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

# The strided networks are distilled: lessons NAME DATA FOLDER... --teacher NETWORK
lessons() {
    name=$1 from=$2
    shift 2
    [ -e "$out/$name.pt" ] || python training/lessons.py --data "$from" --out "$out" "$name" "$@"
}

# distil NAME START "LESSONS..." FLAG..., where START is an earlier run or "scratch"
distil() {
    file=$out/$1.safetensors init=$2 courses=$3
    shift 3
    [ "$init" = scratch ] || set -- "$@" --init "$out/$init.safetensors"
    set -- "$@" -- "$file"
    for course in $courses; do set -- "$@" "$out/$course.pt"; done
    [ -e "$file" ] || python training/distil.py "$@"
}

teacher="--teacher grey-large-v3"
lessons grey-white "$data" BSDS400 $teacher --count 1140
lessons grey-sources "$data" BSDS400 $teacher --count 760 --sources 0.15 --seed 1
lessons grey-sensors "$data" BSDS400 $teacher --count 1140 --noise sensors --shape 128 192
lessons grey-drawings "$data" BSDS400 $teacher --count 570 --sources 0.12 --drawings 0.2 --seed 2
six="1 1 2 1 1 3" mixed="grey-drawings grey-sources grey-drawings grey-sensors"
distil grey-1 scratch grey-white --taps 8 --steps 11000 --crop 96 128 --lr 0.07 \
    --stages "$six $six 1/2 $six 1/4 $six 2/2 1 1 2 1/4 1 1 3 1 2 1 2 1 1"
distil grey-2 grey-1 grey-sensors --steps 3000 --batch-size 4 --lr 0.03
python training/restaged.py "$out/grey-2.safetensors" "$out/grey-3.safetensors" 0:23 26:40
distil grey-4 grey-3 grey-white --steps 5000 --crop 96 128 --batch-size 4 --lr 0.05 --seed 1
distil grey-5 grey-4 grey-sources --steps 2500 --crop 96 128 --batch-size 4 --lr 0.035 --seed 2
distil grey-6 grey-5 grey-sensors --steps 3000 --batch-size 4 --lr 0.025 --seed 1
distil grey-7 grey-6 "$mixed" --steps 4400 --batch-size 4 --lr 0.025 --seed 3

distil grey-fast-1 scratch grey-white --taps 8 --steps 8000 --lr 0.08 \
    --stages "1 2 1 1/2 1/2 1 3 1/4 1/4 2 1 2 1 1"
distil grey-fast-2 grey-fast-1 grey-sensors --steps 4000 --batch-size 4 --lr 0.04
distil grey-fast-3 grey-fast-2 grey-sources --steps 3000 --batch-size 4 --lr 0.05 --seed 1
distil grey-fast-4 grey-fast-3 grey-sensors --steps 3000 --batch-size 4 --lr 0.03 --seed 1
distil grey-fast-5 grey-fast-4 "$mixed" --steps 3600 --batch-size 4 --lr 0.025 --seed 3

# Fine patterns cost the photographs something, so the weights go only part of the way to them.
lessons grey-patterns "$data" BSDS400 $teacher --count 300 --shape 128 128 --noise patterned --seed 3
mixed="grey-drawings grey-sources grey-sensors"
mixed="$mixed $mixed grey-sources grey-patterns"
distil grey-8 grey-7 "$mixed" --steps 3400 --batch-size 4 --lr 0.02 --seed 4
distil grey-fast-6 grey-fast-5 "$mixed" --steps 1600 --batch-size 4 --lr 0.015 --seed 4
blend() { python training/blended.py "$out/$1.safetensors" "$out/$2.safetensors" "$out/$3.safetensors" "$4"; }
blend grey-7 grey-8 grey-v3 0.3
blend grey-fast-5 grey-fast-6 grey-fast-v4 0.4

teacher="--teacher rgb-large-v3"
lessons rgb-white "$data" BSDS400 McMaster $teacher --count 800
lessons rgb-sources "$data" BSDS400 McMaster $teacher --count 500 --sources 0.15 --seed 1
lessons rgb-drawings "$data" BSDS400 McMaster $teacher --count 400 --sources 0.12 --drawings 0.2 \
    --seed 2
teacher="--teacher rgb-v3 --noise sensors --count 1600 --shape 128 192"
lessons rgb-sensors "$data" BSDS400 McMaster $teacher
lessons rgb-sensors-2 "$data" BSDS400 McMaster $teacher --seed 1
sensors="rgb-sensors rgb-sensors-2" mixed="rgb-drawings rgb-sources rgb-drawings rgb-sensors"
distil rgb-1 scratch rgb-white --filters 5 --steps 14000 --batch-size 2 --lr 0.06 \
    --stages "1 1 2 1 1/2 1/2 1 3 1 1 2 1/4 1/4 1 1 3 1 2 1/2 2/2 1 1 3 1/4 1/4 1 1 2 1 2 1 1"
distil rgb-2 rgb-1 rgb-sensors --steps 5000 --lr 0.03 --from-clean 0.3
distil rgb-3 rgb-2 rgb-sensors --steps 5000 --batch-size 4 --lr 0.025 --from-clean 0.3 --seed 1
distil rgb-4 rgb-3 "$sensors" --steps 7000 --batch-size 4 --lr 0.025 --from-clean 0.2 --seed 2
distil rgb-5 rgb-4 "$mixed" --steps 3200 --lr 0.02 --seed 3
distil rgb-v4 rgb-5 "$sensors" --steps 1800 --batch-size 4 --lr 0.015 --from-clean 0.2 --seed 4

distil rgb-fast-1 scratch rgb-white --filters 5 --steps 7000 --batch-size 2 --lr 0.07 \
    --stages "1 2 1 1/2 1/2 1 1/4 1/4 2 1 1"
distil rgb-fast-2 rgb-fast-1 rgb-sensors --steps 5000 --lr 0.04 --from-clean 0.3
distil rgb-fast-3 rgb-fast-2 "rgb-sources rgb-sensors" --steps 5000 --lr 0.03 --from-clean 0.15 \
    --seed 1
distil rgb-fast-v5 rgb-fast-3 "rgb-drawings rgb-sensors" --steps 3600 --lr 0.02 --from-clean 0.1 \
    --seed 2

# A folder that is named again counts again.
mkdir -p "$out/brain" && cp "$out"/specimens/brain-* "$out/brain"
teacher="--teacher volume-v2" thrice="brain brain brain"
lessons volume-white "$out" specimens $thrice $teacher --count 560 --shape 32 64 64
lessons volume-sources "$out" specimens $thrice $thrice $teacher --count 600 --shape 32 64 64 \
    --sources 0.15 --seed 1
lessons volume-sensors "$out" specimens brain $teacher --count 420 --shape 24 64 64 --noise sensors
small="--batch-size 1 --crop 24 24 64"
distil volume-fast-1 scratch volume-white $small --filters 3 --taps 4 --steps 7000 --lr 0.06 \
    --from-clean 0.3 --stages "1 1 2 1 2 1 1 2 1 2 1/2 1/2 1 1 2 1 3 1 1 2 1/4 1 2 1 1 2 1 2 1 1"
distil volume-fast-2 volume-fast-1 volume-sensors $small --steps 2500 --lr 0.02 --from-clean 0.5
distil volume-fast-3 volume-fast-2 volume-sources --batch-size 1 --crop 28 32 64 --steps 4000 \
    --lr 0.04 --from-clean 0.4 --seed 1
distil volume-fast-v4 volume-fast-3 volume-sensors $small --steps 1500 --lr 0.015 \
    --from-clean 0.5 --seed 1

train train-prior ridge-start "$out/grey" --config training/configs/ridge-start.yaml
train train-prior ridge-v1 "$out/grey" --config training/configs/ridge-v1.yaml \
    --init "$out/ridge-start.safetensors"

python training/train_noise_estimator.py --data "$data" --out "$out"
