import os
import tempfile

from hypothesis import settings

# So that no test makes or uses the key of whoever runs it.
STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = STATE.name

settings.register_profile("ctkit", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("ctkit")
