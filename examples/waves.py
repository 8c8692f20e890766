"""Write two runs of noisy travelling waves. They are made up: no flow was measured or solved.

`waves.npy` and `waves.safetensors` come from, in this folder:

    python waves.py
    wakecast train training.npy -o waves.safetensors --window 5 --width 8 --layers 2 --modes 4,8
"""

import numpy as np

random = np.random.default_rng(0)
for name, frames in [("training.npy", 2000), ("waves.npy", 200)]:
    time, row, column, channel = np.ogrid[:frames, :12, :16, :2]
    phase = 0.6 * column - 0.5 * (time + random.uniform(0, 100)) + np.pi / 2 * channel
    waves = np.exp(-(((row - 5.5) / 3) ** 2)) * (np.sin(phase) + 0.4 * np.sin(1.7 * phase + row))
    np.save(name, (waves + 0.1 * random.normal(size=waves.shape)).astype("f4"))
