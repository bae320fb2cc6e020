from .run import SlideResult as SlideResult
from .run import segment_slide as segment_slide
