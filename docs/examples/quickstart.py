"""Train and evaluate two classifiers on a synthetic credit data set with unscaled features."""

import time

import numpy as np

import fastlin

rng = np.random.default_rng(0)
n_samples = 200_000
columns = {
    "income": rng.lognormal(10.5, 0.5, n_samples),
    "balance": rng.gamma(2, 900, n_samples),
    "late payments": rng.poisson(0.4, n_samples),
    "opened (Unix time)": rng.uniform(1.5e9, 1.7e9, n_samples),
}
X = np.column_stack(list(columns.values()))
log_odds = X @ [-2e-5, 1e-3, 0.9, 5e-9] - 11.5
y = np.where(log_odds + rng.logistic(size=n_samples) > 0, "defaults", "repays")
n_train = 150_000
X_train, X_test = X[:n_train], X[n_train:]
y_train, y_test = y[:n_train], y[n_train:]

for model in fastlin.LinearSVC(), fastlin.LogisticRegression():
    start_time = time.perf_counter()
    model.fit(X_train, y_train)
    elapsed_ms = 1000 * (time.perf_counter() - start_time)
    print(
        f"{model!r:21} fitted in {elapsed_ms:.0f} ms by {model.solver_},"
        f" within {model.gap_:.0e} of the optimum; test accuracy {model.score(X_test, y_test):.3f}"
    )

print(f"\nLog-odds of '{model.classes_[1]}' per unit of:")
for name, coefficient in zip(columns, model.coef_[0], strict=True):
    print(f"  {name:20}{coefficient:+.2e}")
print("Chance of default for the first test rows:", model.predict_proba(X_test[:4])[:, 0].round(3))
