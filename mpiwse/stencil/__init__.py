"""Stencils: front ends, the IR, the plan and the engines."""
