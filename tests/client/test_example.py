import runpy

from tests.needs import ROOT


def test_the_weather_client_gives_content_to_the_model_and_data_to_the_code():
    briefing = runpy.run_path(str(ROOT / "docs" / "examples" / "weather_client.py"))["briefing"]
    summary, severe = briefing("CA", lambda prompt, content: content[0].text.upper())
    assert "RED FLAG WARNING" in summary
    assert severe == ["Santa Clarita Valley"]
