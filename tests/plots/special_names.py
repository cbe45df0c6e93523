"""Names with markup and non-ASCII characters, which the report must display literally."""

MARKUP = '</script><img src=x onerror="document.title=1"><!-- {{ 7 * 7 }}'
SPECIAL_VIDEO_NAME = "../vidéos/<b>Zoë & 猫</b>"
