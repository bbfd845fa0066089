from nstorm.data.text import decode_text


def test_valid_utf8_is_not_decoded_as_cp1252():
    """charset-normalizer ranks Windows-1252 first for this table."""
    rows = [f"猫{index}.png,{index % 2}\n" for index in range(200)] + ["a.png,1\n"] * 50
    text = "".join(["file,label\n", *rows])
    assert decode_text(text.encode(), max_mess_ratio=10) == text
