"""The identity of the small tree that the dev profile patches in place of AutoModel."""

DEV_PIN_ID = "automodel@dev-v1"
DEV_PIN_SHA256 = "7a2c4dadb60e94125644f809f98558254b15e948f79197731fdd1b99018848ba"
