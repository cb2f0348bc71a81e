from agent_hooks.ctk.reference import ReferenceHarness
from driver import drive

drive(ReferenceHarness())
