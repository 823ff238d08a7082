import pytest

from kapso.workspace.seeds import is_seed_name, only_seeds_changed


def test_names_of_seeds():
    seeds = ["seed", "SPLIT_SEED", "random_state", "randomSeed", "manual_seed", "PYTHONHASHSEED"]
    others = ["speed", "n_seeds", "seed_count", "state", "exceeded", "random_fraction"]
    assert [name for name in seeds + others if is_seed_name(name)] == seeds


@pytest.mark.parametrize(
    "template",
    [
        "model = Forest(depth=3, random_state=@)",
        "random.seed(@)\nhalf = n // 2",
        "SEED: int = @",
        "SEEDS = [@, 9, @]",
        '{"lr": 0.1, "seed": @}',
        "train:\n  seed: @\n  steps: 4",
        "rng = np.random.default_rng(@)",
        "rng = random.Random(@)",
        "key = jax.random.PRNGKey(@)",
        'parser.add_argument("--seed", type=int, default=@)',
        "python train.py --seed @",
        "int main() {\n  srand(@); // try @\n}",
        "#define SEED @",
        "std::mt19937 gen(@);",
        "let rng = StdRng::seed_from_u64(@);",
        "Random r = new Random(@L);",
    ],
)
def test_a_new_seed_alone_is_recognised(template):
    before, after = template.replace("@", "1"), template.replace("@", "42")
    assert only_seeds_changed(before, after)
    assert only_seeds_changed(before, f"\ufeff# luckier\n\n{after}\n".replace("\n", "\r\n"))
    assert not only_seeds_changed(before, f"# same\n{before}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(seed=1, depth=3)", "f(seed=2, depth=4)"),
        ("f(seed, 3)", "f(seed, 4)"),
        ("seed = 1\n3", "seed = 2\n4"),
        ("speed = 1", "speed = 2"),
        ("x = rng.random(3)", "x = rng.random(4)"),
        ("seed(1)\nk = n // 2", "seed(2)\nk = n // 3"),
        ("seed(1)\nif a:\n    b()\nc()", "seed(2)\nif a:\n    b()\n    c()"),
        ('seed(1)\ns = "#a"', 'seed(2)\ns = "#b"'),
        ("SEEDS = [1]", "SEEDS = [1, 2, 3]"),
        ("for seed in range(3): run(seed)", "for seed in range(30): run(seed)"),
        ("x = seeds[:3]", "x = seeds[:30]"),
        ("if seed < 3: go()", "if seed < 30: go()"),
    ],
)
def test_any_other_change_counts(before, after):
    assert not only_seeds_changed(before, after)
