"""The classes that a file may hold, and the names under which they are stored.

The stored names and fields are the format. To rename or move a class, change only its path here; to rename an
attribute, write ``stored=attribute``. Any other change needs a new `FORMAT_VERSION`, with files of that version among
the tests. A field that an earlier version lacks takes its default.
"""

from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from pexreduce.errors import DataError, listing
from pexreduce.storage.formula_guard import check_expression

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stored:
    """A class of the package, as "module:name", with its fields."""

    path: str
    names: str
    left_out: str = ""  # attributes that hold subjects' data, which no prediction needs
    optional: str = ""  # attributes that only a fitted instance has
    own_format: str = ""  # for a booster: the suffix of the file that holds its text

    @property
    def kind(self) -> Any:
        return resolve_name(f"pexreduce.{self.path}")

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute behind each stored field."""
        return {name.split("=")[0]: name.split("=")[-1] for name in self.names.split()}

    def fields_of(self, value: Any) -> dict[str, Any]:
        state = vars(value).copy()
        if odd := set(state) - {*self.attributes.values(), *self.left_out.split(), *dir(type(value))}:
            raise DataError(f"A file has no place for the attribute {listing(odd)} of a {type(value).__name__}.")
        return _guarded({field: state[attribute] for field, attribute in self.attributes.items() if attribute in state})

    def build(self, content: dict[str, Any]) -> Any:
        """Make an instance without running any of its code."""
        kind, attributes = self.kind, self.attributes
        values = _defaults(kind) | {attributes[field]: value for field, value in _guarded(content).items()}
        if lacking := set(attributes.values()) - {*values, *self.optional.split()}:
            raise ValueError(f"a {kind.__name__} lacks {sorted(lacking)}")
        instance = object.__new__(kind)
        vars(instance).update(values)
        return instance


def _guarded(content: dict[str, Any]) -> dict[str, Any]:
    if "code" in content:
        check_expression(content["code"])
    return content


def _defaults(kind: Any) -> dict[str, Any]:
    if not is_dataclass(kind):
        return {
            name: each.default for name, each in signature(kind).parameters.items() if each.default is not each.empty
        }
    made = {each.name: each.default_factory() for each in fields(kind) if each.default_factory is not MISSING}
    return made | {each.name: each.default for each in fields(kind) if each.default is not MISSING}


def stored_as(value: Any) -> str | None:
    """Return the stored name of a value's class. A subclass has none, since its code would be lost."""
    return _names().get(type(value))


@cache
def _names() -> dict[type, str]:
    return {each.kind: name for name, each in STORED.items()}


STORED: dict[str, Stored] = {
    # Settings
    "model": Stored(
        "model:HazardModel",
        "learner expander features stacked background unseen fit=_fitted fitted_expander=expander_ "
        "used_features=features_",
    ),
    "expander": Stored(
        "expander:Expander",
        "cuts clock duration_cuts transitions history step moves scales lookups spec=spec_",
        optional="spec_",
    ),
    "glm": Stored("learners.glm.learner:GLM", "formula cluster"),
    "lightgbm": Stored("learners.boosting.lightgbm:LightGBM", "params"),
    "xgboost": Stored("learners.boosting.xgboost:XGBoost", "params"),
    "scale": Stored("core.scales:Scale", "column per cuts"),
    "order": Stored("history:Order", "states"),
    "path": Stored("history:Path", ""),
    "path_is": Stored("history:PathIs", "path"),
    "previous": Stored("history:Previous", "k"),
    "visits": Stored("history:Visits", "state cap"),
    "visited": Stored("history:Visited", "state cap"),
    # What any fit freezes
    "spec": Stored(
        "core.spec:Spec", "states transitions axes history covariates initial_states steps at_visits lexis background"
    ),
    "axis": Stored("core.axes:Axis", "name cuts restarts followed spikes heaps earliest"),
    "steps": Stored("core.observation:Steps", "size offset moves slack opening"),
    "covariate": Stored(
        "core.covariates:Covariate", "dtype has_missing declared is_grouping refuses_new takes_new fill"
    ),
    "lexis": Stored("core.lexis:Lexis", "scales lookups columns ticks span"),
    "lookup": Stored("core.lookups:Lookup", "edges levels places values"),
    "fit": Stored("learners.fitted_model:FittedModel", "spec plan source refits"),
    "plan": Stored("learners.plan:Plan", "assignments stacked typical at_prediction"),
    "assignment": Stored("learners.plan:Assignment", "transition learner features"),
    "separate_fits": Stored("learners.separate:Separate", "fits totals new_levels"),
    "constant_rate": Stored("learners.separate:Constant", "value n_cells"),
    "new_levels": Stored("learners.typical:NewLevels", "by_transition"),
    "level_mixture": Stored("learners.typical:Mixture", "dtype codes ends"),
    # Regressions
    "glm_fit": Stored(
        "learners.glm.fitted_glm:FittedGLM", "estimates robust ranges mean_weight joint subjects", left_out="sample"
    ),
    "estimate": Stored(
        "regression.estimate:Estimate",
        "design transitions coefficients covariance fitted eventless aliased vanished certain rise expected "
        "recession totals frailties level_precision level_prior absorbed variance_error information penalty "
        "smoothness freedom edf log_likelihood marginal_log_likelihood",
    ),
    "recession": Stored("regression.estimate:Recession", "coefficients step events"),
    "design": Stored(
        "regression.design:Design",
        "spec encoders frailty is_mixed names terms penalties by_subject=_by_subject n_features feature slices "
        "linked reductions written",
    ),
    "design_slice": Stored("regression.design:Slice", "columns by_cell feature"),
    "reduction": Stored("regression.conditioning:Reduction", "column others weights noise"),
    "penalty": Stored("regression.penalties:Penalty", "name columns shrunk is_random matrix"),
    "factor": Stored("regression.formula:Factor", "name kind variables code size margins"),
    "number": Stored("regression.encoders:Number", "name"),
    "centred": Stored("regression.encoders:Centred", "inner centre"),
    "offset": Stored("regression.encoders:Offset", "name inner"),
    "two_groups": Stored("regression.encoders:TwoGroups", "name inner low high"),
    "levels": Stored("regression.encoders:Levels", "factor levels"),
    "transform": Stored("regression.transforms:Transform", "factor state categories labels"),
    "smooth": Stored("regression.smooths:Smooth", "factor inner spline scale line spikes"),
    "margin": Stored("regression.tensors:Margin", "name inner spline scale roughness"),
    "lagged": Stored("regression.lagged:Lagged", "factor lags basis"),
    "spline": Stored("regression.splines:Spline", "low span knots values"),
    "asinh": Stored("regression.splines:Asinh", "centre width"),
    # Boosters
    "boosted_fit": Stored("learners.boosting.fitted_boosters:FittedBoosters", "start ensembles ranges"),
    "start": Stored("learners.boosting.start:Start", "estimates"),
    "by_interval": Stored("learners.boosting.bases:ByInterval", "name basis n_unpenalised"),
    "standardised": Stored("learners.boosting.bases:Standardised", "name range centre scale"),
    "linear": Stored("learners.boosting.bases:Linear", "numbers levels incomplete"),
    "curvature": Stored("learners.boosting.bases:Curvature", "number spline centre rotation"),
    "candidates": Stored("learners.boosting.products:Candidates", "encoders centres scales stepped owners is_line"),
    "products": Stored("learners.boosting.products:Products", "candidates pairs low high"),
    "training_range": Stored("learners.boosting.ranges:Range", "least low high most"),
    "ensemble": Stored("learners.boosting.fitted_boosters:Ensemble", "saved columns trees fill"),
    "booster_columns": Stored(
        "learners.boosting.matrix:Columns", "transitions features names is_category cells shifts"
    ),
    "trees": Stored("learners.boosting.trees:Trees", "cell_conditions values splits paths gains"),
    "splits": Stored("learners.boosting.trees:Splits", "feature threshold levels missing_passes"),
    "lightgbm_booster": Stored("learners.boosting.lightgbm:SavedLightGBM", "text", own_format="txt"),
    "xgboost_booster": Stored("learners.boosting.xgboost:SavedXGBoost", "text", own_format="json"),
}
