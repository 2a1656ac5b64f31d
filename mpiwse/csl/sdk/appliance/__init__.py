"""`cerebras.sdk.client`, served on this computer. All but `runtime` works in any Python from 3.9."""
