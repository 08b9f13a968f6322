import ablkit
from ._a3bl import A3BL
from ._confidence import Confidence
from ._posterior import Posterior
@ablkit.hookimpl
def register_selectors(register: ablkit.Register) -> None:
    register("posterior", Posterior); register("a3bl", A3BL); register("confidence", Confidence)
