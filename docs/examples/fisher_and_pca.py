"""Fisher's discriminant compared with PCA: directions that separate the classes, and directions of largest variance.

Data: 13 chemical measurements of 178 wines from three cultivars, from Forina et al. (UCI), through scikit-learn.
"""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlin import FisherDiscriminant, LogisticRegression, plot

X, y = load_wine(return_X_y=True)
fisher = FisherDiscriminant()
pca = make_pipeline(StandardScaler(), PCA(2))
for name, projection in ("Fisher", fisher), ("PCA", pca):
    accuracy = cross_val_score(make_pipeline(projection, LogisticRegression()), X, y).mean()
    print(f"Accuracy across folds in the two directions of {name}: {accuracy:.3f}")

figure = Figure((10, 4.5), layout="constrained")
fisher_ax, pca_ax = figure.subplots(1, 2)
plot.projection(fisher.fit(X, y), X, y, ax=fisher_ax).set_title("Fisher's discriminant")
pca_ax.scatter(*pca.fit_transform(X).T, c=[f"C{label}" for label in y], s=14)
pca_ax.set(title="PCA of the standardised columns", xlabel="first component", ylabel="second component")
figure.savefig(Path(__file__).parent / "pictures/fisher_and_pca.png")
