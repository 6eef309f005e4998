"""A chain as 0.1.0 and 0.2.0 planned and opened it. Each step stands for one of today's."""
