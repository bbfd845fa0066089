import logging

from nstorm.console import log_to_console


def test_info_record_is_printed_once_in_nested_contexts(capsys):
    logger = logging.getLogger("nstorm.example")
    with log_to_console(), log_to_console():
        logger.info("inside")
    logger.info("outside")
    assert capsys.readouterr().err == "inside\n"
