from driver import drive
from harness import AgentFrameworkHarness

drive(AgentFrameworkHarness())
