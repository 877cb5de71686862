"""Our candidates start without the packages that they do not need, and leave those usable."""

from tests.support import python


def test_keras_is_not_imported_until_it_is_asked_for():
    source = """
        import sys
        from normcheck.suites.candidates import fused_graph, fused_xla
        print("keras" in sys.modules, "jax" in sys.modules)

        from tensorflow.keras import saving
        from normcheck import impl
        impl.load()
        print(saving.get_registered_object("normcheck>LayerNormalization").__name__)
    """
    assert python(source).split() == ["False", "False", "LayerNormalization"]
