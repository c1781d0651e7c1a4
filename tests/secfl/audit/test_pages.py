from matplotlib.figure import Figure

from secfl.pages import image, render


def test_a_page_forbids_scripts_and_the_network():
    assert "default-src 'none'" in render("base.html")


def test_an_images_description_stays_text():
    tag = image(Figure(), '"><script>')
    assert "<script>" not in tag
    assert "data:image/svg+xml;base64," in tag
