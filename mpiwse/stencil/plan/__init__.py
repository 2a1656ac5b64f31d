"""Lowers the IR to a plan: what each PE exchanges and computes in a step, and what that costs."""
