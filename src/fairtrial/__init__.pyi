from .core.errors import InputError as InputError
from .core.records import Case as Case
from .core.records import Message as Message
