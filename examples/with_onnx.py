"""Export a network, and denoise in onnxruntime. It needs the extra `onnx`."""

import numpy as np
import onnxruntime
from skimage import data

import csaol_torch as cs


def main(model="grey-v3", size=512, out="results/network.onnx"):
    cs.export_onnx(cs.load(model), out)

    clean = data.camera()[None, None, :size, :size].astype("f4")
    noisy = cs.add_noise(clean, 25).numpy()
    inputs = {"noisy": noisy, "sigma": np.array([25], "f4")}
    (denoised,) = onnxruntime.InferenceSession(out).run(None, inputs)

    scores = cs.psnr(noisy, clean), cs.psnr(denoised, clean)
    print("noisy: {:.2f} dB; denoised: {:.2f} dB".format(*scores))
    return scores


if __name__ == "__main__":
    main()
