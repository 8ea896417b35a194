"""The programs that both benchmarks run. Each takes the names of its faults as arguments."""

from answers.runs import BUILD, PROGRAMS, Program

ON_STANDINS: dict[str, object] = {"LD_LIBRARY_PATH": BUILD / "standin"}


def gpu_training(layer_ns: int = 500_000) -> Program:
    kernels = {"STANDIN_KERNEL_NS": f"layer={layer_ns},100"}
    return Program("gpu_training.py", variables=ON_STANDINS | kernels)


def lammps(ranks: int, **settings: object) -> Program:
    values = [word for name, value in settings.items() for word in ("-var", name, value)]
    return Program("lmp", ["-in", PROGRAMS / "melt.lammps", "-log", "none", *values], ranks)


GPU_TRAINING = gpu_training()
TRAINING = Program("training.py")
DDP = TRAINING.given("ddp")
STENCIL = Program("stencil.c", ranks=2)
THREADED_STENCIL = Program("stencil.c", ranks=1, variables={"OMP_NUM_THREADS": 2})
STAGES = Program("stages.c")
