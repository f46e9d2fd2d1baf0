"""A scikit-learn classifier, gated on accuracy and macro F1.

pytest --evals examples/classifier
"""

from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pytest_evals import Eval, MetricThreshold, exact_match

wine = load_wine()
cultivars = wine.target_names[wine.target]
training, held_out = train_test_split(
    range(len(cultivars)), test_size=0.5, stratify=cultivars, random_state=0
)

model = make_pipeline(StandardScaler(), LogisticRegression())
model.fit(wine.data[training], cultivars[training])


def held_out_wines():
    for row in sorted(held_out):
        yield {"id": row, "measurements": wine.data[row].tolist(), "cultivar": str(cultivars[row])}


class Cultivar(Eval):
    """Does the model tell a wine's cultivar from its chemistry?"""

    class Meta:
        dataset = held_out_wines
        target = model
        input_field = "measurements"
        expected_field = "cultivar"
        case_id_field = "id"
        scorers = {"correct": exact_match}
        group_by = "cultivar"
        metrics = ["accuracy", "macro_f1", "confusion"]
        gates = [MetricThreshold("accuracy", minimum=0.9), MetricThreshold("macro_f1", minimum=0.9)]
